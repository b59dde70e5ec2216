"""Has a LangChain deep agent do a task in a clawk sandbox, through its E2B adapter.

Start `clawk serve`, export the lines that it prints and your model's key, and then run:

    pip install langchain-e2b
    python deep_agent.py anthropic:MODEL "Write primes.py, run it, and tell me the 100th prime"
"""

import sys

from deepagents import create_deep_agent
from e2b import Sandbox
from langchain_core.language_models import BaseChatModel
from langchain_e2b import E2BSandbox  # type: ignore[import-untyped]


def solve(model: str | BaseChatModel, task: str) -> str:
    """Returns the agent's last message. The sandbox is killed afterwards."""
    with Sandbox.create(timeout=1800) as sandbox:
        agent = create_deep_agent(model=model, backend=E2BSandbox(sandbox=sandbox))
        result = agent.invoke({"messages": [{"role": "user", "content": task}]})
        return str(result["messages"][-1].text)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("usage: deep_agent.py PROVIDER:MODEL TASK")
    print(solve(sys.argv[1], sys.argv[2]))
