task: detect
names:
  0: cat
  1: 'a dog''s'
