"""The passes that plan the headers of sends: `raising` finds what each send needs, and `lowering` supplies it."""
