from nightforge.cli import main

main()
