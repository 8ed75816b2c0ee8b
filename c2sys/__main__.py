from c2sys.cli import main

main()
