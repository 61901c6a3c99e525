"""`turnwell simulate`: the portal's own scheduler, run over a file of jobs. It needs no server and no database."""
