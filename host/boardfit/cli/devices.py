"""`boardfit devices`."""

from boardfit.cli import options


def devices(as_json: options.Json = False) -> None:
    """List the shipped device profiles."""
    from boardfit.cli import terminal
    from boardfit.devices.profiles import shipped

    profiles = shipped()
    if as_json:
        terminal.show_json([profile.model_dump(mode="json") for profile in profiles])
        return
    rows = [(profile.name, profile.description, ", ".join(profile.precisions)) for profile in profiles]
    terminal.show_table(("profile", "runs on", "precisions"), rows, text_columns=3)
    terminal.show("Use one with --device NAME, and add --ssh USER@HOST for a board.")
    terminal.show("For your own, write a YAML file that starts with `extends: NAME`.")
