"""The pass that makes a traced kernel log events for the race analyzer."""
