from spec27_host.cli import main

main()
