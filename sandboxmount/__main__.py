from sandboxmount.cli import main

main()
