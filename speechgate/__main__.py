from speechgate.app.cli import main

main()
