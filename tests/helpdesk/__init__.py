"""The app that docs/helpdesk.md builds."""
