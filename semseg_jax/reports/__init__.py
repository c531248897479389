"""What is said about data and runs: printed tables, the contact sheet, comparisons and report.html."""
