"""What people read: the terminal, plots and the HTML page."""
