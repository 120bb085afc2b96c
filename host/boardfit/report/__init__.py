"""Tables, plots, the HTML page and JUnit."""
