from hipbuild.cli import main

main()
