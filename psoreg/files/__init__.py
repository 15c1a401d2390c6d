"""Reading and writing the user's files: text, workbooks and MAT files, their headers, cells and times."""
