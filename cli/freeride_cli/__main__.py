from freeride_cli import main

main()
