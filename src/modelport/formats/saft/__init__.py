"""Android's SAFT models: two FlatBuffers, one inside the other."""
