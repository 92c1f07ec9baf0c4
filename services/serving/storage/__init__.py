"""What serving keeps: grants, tasks and peers, and which commit is served."""
