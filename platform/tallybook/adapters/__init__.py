"""Everything that speaks to another system: origins, file formats, users' hooks, and the three stores."""
