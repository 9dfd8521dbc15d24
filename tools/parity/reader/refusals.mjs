// Why a reader stops. Each label is a row of the table in recovery.md.

const NOT_DAMAGE = ["newer-format", "cut-header", "not-a-journal"];

export class Refusal extends Error {
  constructor(label, why, line) {
    super(why);
    this.label = label;
    this.line = line;
    this.status = NOT_DAMAGE.includes(label) ? 2 : 1;
  }
}

const unless = (label) => (holds, why) => {
  if (!holds) throw new Refusal(label, why);
};

export const needShape = unless("malformed");
export const needRule = unless("broken-rule");
export const needVersion = unless("newer-format");

/** Runs `step`, and blames `line` for a refusal that names none. */
export function onLine(line, step) {
  try {
    return step();
  } catch (error) {
    if (error instanceof Refusal) error.line ??= line;
    throw error;
  }
}
