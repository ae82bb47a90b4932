"""All that the plugin changes in code that is not its own. docs/changes-to-torch.md lists each change."""
