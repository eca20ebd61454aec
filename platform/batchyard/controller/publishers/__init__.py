"""Writes what the leader knows to where others read it: the database, and pods' conditions."""
