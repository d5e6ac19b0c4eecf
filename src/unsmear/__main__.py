from unsmear.cli.app import main

main()
