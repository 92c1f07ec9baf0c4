from nightforge.apps.cli import main

main()
