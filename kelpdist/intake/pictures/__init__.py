"""Folders of pictures, with a subfolder for each class. A picture is decoded when it is needed."""
