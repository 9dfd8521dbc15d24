from atune.cli import main

main(prog_name="atune")
