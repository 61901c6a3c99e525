"""What describes the API and the files, for people and for editors."""
