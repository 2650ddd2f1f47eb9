from pytest_agenteval.cli.main import main

main(prog_name="agent-eval")
