"""What every other folder uses: errors, atomic files, seeding, threads and stored formats."""
