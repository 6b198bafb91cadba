from flowpinn.cli import main

main()
