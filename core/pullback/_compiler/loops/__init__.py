"""The third form: tasks that walk memory, grouped into loops.

windows.py    blocks of memory, and walks over them
homes.py      where each value is best made
lower.py      pass 5: gives each expression its memory, and makes tasks of it
fuse.py       pass 6: groups the tasks into loops, as they come
recompute.py  pass 7: computes cheap values again in place of storing them
arena.py      pass 8: packs the temporaries into one block
emit.py       pass 9: writes the steps
bodies.py     all of these for the body of a loop or a branch
"""
