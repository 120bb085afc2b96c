from boardfit.cli import main

main()
