"""What is made of the records: a file for each analysis, which exports it as `ANALYSIS`. None touches a process."""
