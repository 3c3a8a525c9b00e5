"""Turns a model's outputs into what a person can read: classes, boxes, keypoints, masks and pictures."""
