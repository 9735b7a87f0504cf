"""Each module here is a suite, with one function: `run(lab: Lab) -> Iterator[Table]`."""
