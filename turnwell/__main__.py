from turnwell.cli import main

main(prog_name="turnwell")
