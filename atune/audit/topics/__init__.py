"""The topics of an audit. Each turns the evidence about one study into findings."""
