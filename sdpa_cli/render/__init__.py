"""Turn a result into bytes: terminal text, a figure, an HTML page or data.

`formats.encode` is the entry point. `describe` turns a record into blocks (`types/blocks.py`), and
`terminal`, `figure` and `page` can each draw every block, so none of them knows any command.
"""
