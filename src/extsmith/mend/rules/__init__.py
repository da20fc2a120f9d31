"""Each module is one family of mends. It reads the source and adds edits to a Draft."""
