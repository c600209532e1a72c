# "GitHub on Hacker News": see README.md. The lake, warehouse and ledger are the defaults, in data/.
