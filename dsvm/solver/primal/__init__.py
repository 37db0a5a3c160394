"""The linear kernel on few columns, in a few passes that keep nothing for each row."""
