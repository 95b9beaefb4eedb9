from gcvqae.cli import main

main()
