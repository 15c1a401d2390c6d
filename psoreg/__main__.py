from psoreg.cli import main

main()
