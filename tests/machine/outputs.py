"""The model of a life's outputs: which of them a command has to bring up to date, and which it has to leave alone."""

from dataclasses import dataclass, replace

from machine.actions import FIRST, SECOND, Command, Duty, NameOutputs, Tamper

UPDATING = ("run", "accept", "retract", "purge", "rebuild", "import", "rename")


@dataclass
class Output:
    """The first project has at most one output of each kind, and so has its environment."""

    kind: str
    env: str | None = None
    is_down: bool = False
    is_left_out: bool = False  # whether its `only` leaves out the source
    backup_of: str | None = None  # the table that its backup has
    was_written: bool = False  # if so, the second project names it too, and has to leave it alone
    is_in_step: bool = False  # whether the last command left it equal, at a position that the warehouse still knows

    @property
    def name(self):
        return f"{self.kind}_{self.env}" if self.env else self.kind

    def tamper(self, how, *arguments):
        self.is_in_step = False
        return Tamper(self.kind, self.name, how, arguments)


class Outputs:
    def __init__(self):
        self.all = []
        self.writer = FIRST  # the project that has last claimed the source
        self._named = {FIRST: NameOutputs(FIRST), SECOND: NameOutputs(SECOND)}

    def find(self, kind):
        return next((output for output in self.all if output.name == kind), None)

    def unsettle(self):
        """Note that the next update may have to write whole tables, as after the loss of the warehouse."""
        for output in self.all:
            output.is_in_step = False

    def around(self, action, story):
        """Yield an action. A command comes after any edit of the settings, and with its duties to the outputs."""
        if not (isinstance(action, Command) and self.all):
            yield action
            return
        named = [output for output in self.all if action.project == FIRST or (output.was_written and not output.env)]
        listed = tuple((output.kind, output.name, output.env, output.is_left_out) for output in named)
        if (settings := NameOutputs(action.project, listed)) != self._named[action.project]:
            self._named[action.project] = settings
            yield settings
        if action.verb == "claim":
            self.writer = action.project
            self.unsettle()
        duties = tuple(self._duty(output, action, story, is_named=output in named) for output in self.all)
        codes = action.codes
        if codes == (0,) and (failing := {duty.fails for duty in duties} - {False}):
            codes = (1,) if True in failing else (0, 1)
        yield replace(action, codes=codes, own_codes=action.codes, duties=duties)

    def _duty(self, output, command, story, *, is_named):
        """Return what a command has to do to an output, and note that it is done."""
        duty = Duty(output.kind, output.name)
        is_used = is_named and output.env == command.env
        reads_table = is_used and not output.is_left_out
        is_cleaned = command.verb in ("erase", "purge") and command.codes != (2,) and is_named
        if command.verb == "verify":
            return replace(duty, fails=None if reads_table and not output.is_in_step else False)
        if command.codes == (2,) and not command.model:
            return duty
        if command.project != self.writer:
            return replace(duty, fails=None if is_used else False)
        updates = reads_table and command.verb in UPDATING and command.model
        if output.is_down:
            story.happened.add(f"output: down in {command.verb}")
            must_fail = updates and command.verb != "rename" and command.model.loaded()
            return replace(duty, fails=True if must_fail else None if is_used or is_cleaned else False)
        if updates:
            model, was_in_step = command.model, output.is_in_step
            output.was_written |= bool(model.loaded())
            output.is_in_step = True
            story.happened.add(f"output: {'followed' if was_in_step else 'mended'} by {command.verb}")
            return replace(duty, may_write=True, must_equal=True, was_in_step=was_in_step, must_be_clean=True)
        if is_cleaned:
            output.is_in_step &= reads_table
            story.happened.add(f"output: cleaned by {command.verb}{'' if reads_table else ' elsewhere'}")
            return replace(duty, may_write=True, must_equal=output.is_in_step, must_be_clean=True)
        # A rename or a claim reaches further, and a table that is left out may be overdue for one of them.
        may_write = command.verb in ("rename", "claim") or (is_used and output.is_left_out)
        may_write |= command.verb == "erasures" and bool(output.env)  # an environment follows a lifted erasure at once
        output.is_in_step &= not (may_write or output.env)
        return replace(duty, may_write=may_write)
