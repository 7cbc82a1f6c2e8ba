"""Parses text to cases and formats cases as text. `registry` lists the syntaxes."""
