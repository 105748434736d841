from dac.cli.main import main

main()
