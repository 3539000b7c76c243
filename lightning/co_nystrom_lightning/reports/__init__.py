"""What is measured and shown: timings, tables of scores, plots and Markdown."""
