"""The steps that add, damage and leave out outputs. None runs a command, so the life's next step meets the damage."""

from dataclasses import dataclass

from machine.outputs import Output


@dataclass(frozen=True)
class AddOutput:
    kind: str
    env: str | None = None

    def take(self, story):
        story.outputs.all.append(output := Output(self.kind, self.env))
        yield output.tamper("lose")  # that makes its folder


@dataclass(frozen=True)
class _OnOutput:
    kind: str

    def take(self, story):
        if (output := story.outputs.find(self.kind)) and not (output.is_down or output.is_left_out):
            story.happened.add(f"output: {type(self).__name__}")
            yield from self.act(output, f"{story.source}_versions")


class LoseOutput(_OnOutput):
    def act(self, output, table):
        yield output.tamper("lose")


class LoseTable(_OnOutput):
    def act(self, output, table):
        yield output.tamper("drop_table", table)


class DeleteRows(_OnOutput):
    def act(self, output, table):
        yield output.tamper("delete_rows", table, "item = 'a'")


class BackUpOutput(_OnOutput):
    def act(self, output, table):
        was_in_step, output.backup_of = output.is_in_step, table
        yield output.tamper("back_up")
        output.is_in_step = was_in_step


class PutBackOlderOutput(_OnOutput):
    def act(self, output, table):
        if output.backup_of == table:  # nobody knows any more of a table from before a rename
            yield output.tamper("restore")


class GoDown(_OnOutput):
    def act(self, output, table):
        output.is_down = True
        yield output.tamper("go_down")


class LeaveOut(_OnOutput):
    def act(self, output, table):
        output.is_left_out, output.is_in_step = True, False
        return ()


class Resume(_OnOutput):
    """An output comes back, or takes in the source again."""

    def take(self, story):
        if output := story.outputs.find(self.kind):
            if output.is_down:
                yield output.tamper("come_back")
            output.is_down = output.is_left_out = False


@dataclass(frozen=True)
class RunAgain:
    def take(self, story):
        yield story.run()


# Each trouble is some steps, between which the life goes on.
TROUBLES = [
    (LoseOutput,),
    (LoseTable,),
    (DeleteRows,),
    (BackUpOutput, PutBackOlderOutput),
    (GoDown, Resume),
    (LeaveOut, Resume),
]
