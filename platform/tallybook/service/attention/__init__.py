"""What needs a person's attention.

`sources`, `warnings`, `marts`, `outputs` and `faults` have the rules, each of which yields a `Concern`. `inbox` gathers
the concerns for the console and the report, `outbox` sends them as alerts, and Dagster shows them as checks. Those add
no rule of their own.
"""
