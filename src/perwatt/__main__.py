from perwatt.cli import main

main(prog_name="perwatt")
