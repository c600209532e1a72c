"""The steps of a life: every operation that a user has.

A step is data. `draw` makes one up that suits the story so far, or returns None. `take` changes the story, and yields
the actions that do the same in Tallybook. A step does nothing if it no longer applies, as when a shorter life
lacks its file.
"""

from machine.steps.configuring import ChangeAllow, ChangeConfig, ChangeLag, DecideUnderNewConfig, Slip
from machine.steps.deciding import Accept, DecideOnSeveral, Purge, Retract, RetractAndAccept
from machine.steps.delivering import Backfill, Correct, Deliver, DeliverArchive, Import
from machine.steps.elsewhere import Claim, FromSecondProject, InEnvironment
from machine.steps.erasing import Erase, Lift
from machine.steps.mishaps import ChangeTable
from machine.steps.upkeep import BackUp, Compact, LoseStores, PutBackOlderStores, Rebuild, Rename, Verify

# How often each kind of step is drawn, where it applies.
WEIGHTS = {
    Deliver: 6,
    Backfill: 2,
    DeliverArchive: 2,
    Correct: 4,
    Accept: 5,
    Retract: 3,
    RetractAndAccept: 3,
    Purge: 2,
    Erase: 4,
    Lift: 2,
    Import: 1,
    ChangeConfig: 4,
    DecideUnderNewConfig: 3,
    Slip: 5,
    Rebuild: 1,
    Compact: 2,
    Verify: 1,
    Rename: 1,
    BackUp: 1,
    LoseStores: 1,
    PutBackOlderStores: 2,
    InEnvironment: 3,
    FromSecondProject: 2,
    Claim: 2,
}
# A careless vendor's files are held more often, which gives a person more to decide.
CARELESS_WEIGHTS = WEIGHTS | {Backfill: 6, Correct: 8, DecideOnSeveral: 8, ChangeAllow: 6, ChangeLag: 3}
# A database's life keeps its config, and stays in one project.
DATABASE_WEIGHTS = {ChangeTable: 20, Rebuild: 2} | {
    kind: WEIGHTS[kind]
    for kind in (Accept, Retract, RetractAndAccept, Purge, Erase, Lift, Compact, Rename, LoseStores, PutBackOlderStores)
}
