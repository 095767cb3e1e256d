"""Static analysis of a bash line: determines its effects without running it.

`parser` and `words` convert the text to the nodes in `syntax`. `interpreter` visits every branch and expands words
against the file system. `programs` records the effects of each command in a `CommandPart`, using the tables in
`catalog` and the program-specific handlers in `readers`, `writers`, `git`, `find` and `scripts`.

The analysis fails closed: whatever it cannot prove read-only is reported as unsafe. Permission rules and postures
are applied by the caller.
"""
