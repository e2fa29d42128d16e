"""bc-watch: import files and directories into a collection, each line exactly once.

Data flows through discovery -> tracking -> reading -> interpreters -> storage. A source in
`sources` combines the first four stages to fill a batch, and the event loop in `service` passes
each batch to storage.
"""
