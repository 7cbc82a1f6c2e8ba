"""One function per command: a request and a listener in, a result out. None prints or exits."""
